#include "support/source_location.h"

#include <vector>

#include "support/events.h"

namespace markstep {
namespace {

std::atomic<bool> keeps_positions = false;
std::string (*locator)() = nullptr;
thread_local SourceLocationPtr own_place;
thread_local std::vector<std::shared_ptr<Scope::State>> own_scopes;

void forget_ended_scopes() {
  std::erase_if(own_scopes, [](const auto& scope) { return !scope->is_open; });
}

}  // namespace

bool wants_locations() { return is_capturing() || keeps_positions.load(std::memory_order_relaxed); }
void keep_locations(bool always) { keeps_positions = always; }
void set_locator(std::string (*locate)()) { locator = locate; }

SourceLocationPtr location_here(std::string op) {
  forget_ended_scopes();
  std::string path;
  for (const auto& scope : own_scopes) path += scope->name + "/";
  return std::make_shared<SourceLocation>(
      SourceLocation{std::move(path), locator != nullptr ? locator() : "", std::move(op)});
}

const SourceLocationPtr& current_location() {
  static const SourceLocationPtr kNowhere;
  return wants_locations() ? own_place : kNowhere;
}

void set_current_location(SourceLocationPtr place) { own_place = std::move(place); }

Scope::Scope(std::string name) : state_(new State{std::move(name), event_time()}) {
  forget_ended_scopes();
  own_scopes.push_back(state_);
}

void Scope::end(std::string kind, std::string detail) {
  if (!state_->is_open.exchange(false) || !is_capturing()) return;
  add_event({.kind = std::move(kind),
             .name = state_->name,
             .place = *location_here(""),
             .detail = std::move(detail),
             .start = state_->start});
}

}  // namespace markstep
