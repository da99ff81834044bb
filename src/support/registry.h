#pragma once

#include <vector>

namespace markstep {

// A file adds its rows to a table by defining a constant of this type, so no list names the files.
template <class Table>
class Registration {
 public:
  explicit Registration(void (*add_rows)(Table&)) { all().push_back(add_rows); }

  static Table make_table() {
    Table table;
    for (const auto add_rows : all()) add_rows(table);
    return table;
  }

 private:
  static std::vector<void (*)(Table&)>& all() {
    static std::vector<void (*)(Table&)> functions;
    return functions;
  }
};

}  // namespace markstep
