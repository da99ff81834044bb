// Notices token-by-token generation, so that its work can run while the rest is being recorded.
//
// Such a script reads each token before it records the next, which leaves the executor idle while
// Python records, and Python idle while the executor runs. So the trace is submitted in pieces of
// about a layer. Equal layers give equal graphs, and a growing cache then compiles only a few.
//
// A round is the work between two submissions that the script itself caused. It counts as decoding
// if it multiplies a few rows by many weights, needs no gradients, and reads results of the last
// one.
#pragma once

#include "runtime/buffer.h"

namespace markstep {

class Decoding {
 public:
  void note_input(const Buffer& buffer) {
    round_.follows_last |= last_start_ != 0 && buffer.job >= last_start_;
  }
  void note_matmul(int64_t rows, int64_t weight_bytes) {
    if (rows > kMostRows) return;
    round_.weight_bytes += weight_bytes;
    unsubmitted_bytes_ += weight_bytes;
  }
  // For a round that autograd or a recording needs in one piece.
  void keep_whole() { round_.stays_whole = true; }

  bool wants_submission() const {
    return unsubmitted_bytes_ >= kPieceBytes && rounds_ >= kLeastRounds && round_.follows_last &&
           !round_.stays_whole;
  }

  // A long piece is the output layer, for which the script is about to wait.
  bool has_short_piece() const {
    return wants_submission() && unsubmitted_bytes_ < 3 * kPieceBytes;
  }

  void note_job(JobNumber job) {
    const bool is_piece = wants_submission();
    unsubmitted_bytes_ = 0;
    if (round_.first_job == 0) round_.first_job = job;
    if (is_piece) return;
    // The small jobs that choose a token do not interrupt a run of rounds.
    if (round_.weight_bytes >= kPieceBytes) {
      rounds_ =
          round_.follows_last && !round_.stays_whole ? std::min(rounds_ + 1, kLeastRounds) : 0;
      last_start_ = round_.first_job;
    }
    round_ = {};
  }

 private:
  // With so few rows, the values between two pieces are small, and cost little to store.
  static constexpr int64_t kMostRows = 16;
  // Reading these takes about half a millisecond, which is several times the cost of a job.
  static constexpr int64_t kPieceBytes = int64_t{16} << 20;
  // A model's second call may read what its first one initialised.
  static constexpr int kLeastRounds = 2;

  struct Round {
    JobNumber first_job = 0;
    int64_t weight_bytes = 0;
    bool follows_last = false, stays_whole = false;
  };

  Round round_;
  JobNumber last_start_ = 0;
  int64_t unsubmitted_bytes_ = 0;
  int rounds_ = 0;  // How many in a row were decoding.
};

}  // namespace markstep
