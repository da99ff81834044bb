// Lets the embedding program explain each graph that is submitted.
#pragma once

#include <functional>
#include <string>

#include "runtime/backend.h"

namespace markstep {

struct Submission {
  std::string graph;  // As text, if the observer asked for it.
  uint64_t hash = 0;
  int64_t input_count = 0, output_count = 0, input_bytes = 0, output_bytes = 0;
  Program::Footprint footprint = {};
  bool was_compiled = false, is_eager = false;
};

// It is called on the submitting thread, under no lock, and never destroyed.
struct Observer {
  std::function<void(const Submission&)> observe;
  bool wants_graphs = false;
};

// Null for none.
void set_observer(const Observer* observer);
const Observer* observer();

Submission describe(const Graph& graph, const Job& job, bool was_compiled, bool with_text);

}  // namespace markstep
