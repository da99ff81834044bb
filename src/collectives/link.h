// Bytes between ranks, and notices that outlive them: a Gloo group and a store, without their
// headers.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace markstep::collectives {

class Link {
 public:
  // A send or a receive under way.
  class Request {
   public:
    virtual ~Request() = default;
    // Raises if the peer is gone. If time runs out it raises too, and every connection closes.
    virtual void wait(std::chrono::milliseconds timeout) = 0;
  };
  using RequestPtr = std::unique_ptr<Request>;

  virtual ~Link() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Messages with one tag between two ranks arrive in order. Both sides must give the same length.
  virtual RequestPtr send(std::span<std::byte> bytes, int peer, int tag) = 0;
  virtual RequestPtr receive(std::span<std::byte> bytes, int peer, int tag) = 0;

  // The first notice under a key stands. Gives that one.
  virtual std::string post(const std::string& key, const std::string& notice) = 0;
  virtual std::optional<std::string> notice(const std::string& key) = 0;
};

}  // namespace markstep::collectives
