#include <cmath>
#include <string>
#include <vector>

#include <catch2/catch.hpp>

#include <sennit/io.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace time_series_test {
namespace {

using Times = std::vector<std::string>;
using Rows = std::vector<double>;

/// Returns the series of a table whose values are the rows' numbers from 1, with 0 for each gap.
Rows rows_at(const Times& times, const std::string& heading = "when",
             const SeriesOptions& options = {}) {
  std::string text = heading + ";sales\n";
  for (std::size_t i = 0; i < times.size(); ++i)
    text += times[i] + ';' + std::to_string(i + 1) + '\n';
  Rows rows = time_series(Table{text, "t.csv"}, options);
  for (double& row : rows) row = std::isnan(row) ? 0 : row;
  return rows;
}

TEST_CASE("a series is put in order, and an absent step is a gap") {
  const Times times = GENERATE(
      Times{"2020-10-02", "2020-09-29", "2020-09-30"}, Times{"2020/10/2", "2020/9/29", "2020/9/30"},
      Times{"10/02/2020", "09/29/2020", "09/30/2020"}, Times{"2/10/2020", "29/9/2020", "30/9/2020"},
      Times{"02.10.2020", "29.09.2020", "30.09.2020"}, Times{"10/2/20", "9/29/20", "9/30/20"},
      Times{"Oct 2, 2020", "Sept 29, 2020", "30-Sep-20"}, Times{"20201002", "20200929", "20200930"},
      Times{"2020-10-20", "2020-09-29", "2020-10-06"}, Times{"2021-02", "2020-11", "2020-12"},
      Times{"2020-04-30", "2020-01-31", "2020-02-29"}, Times{"2021-Q2", "Q3 2020", "2020Q4"},
      Times{"2022-01-01", "2019-01-01", "2020-01-01"}, Times{"2003", "2000", "2001"},
      Times{"2020-09-02 1:00 AM", "2020-09-01 10:00 PM", "2020-09-01T23:00:00"},
      Times{"2020-03-29T04:00+02:00", "2020-03-29T00:00+01:00", "2020-03-29T00:00:00Z"});
  CAPTURE(times);
  CHECK(rows_at(times) == Rows{2, 3, 0, 1});
}

TEST_CASE("a weekend is no gap in a series of working days, but a holiday is") {
  CHECK(rows_at({"2020-09-02", "2020-09-03", "2020-09-04", "2020-09-07", "2020-09-08",
                 "2020-09-10"}) == Rows{1, 2, 3, 4, 5, 0, 6});
  CHECK(rows_at({"2020-09-03", "2020-09-04", "2020-09-05", "2020-09-07"}) == Rows{1, 2, 3, 0, 4});
}

TEST_CASE("equal steps decide between the day and the month") {
  CHECK(rows_at({"01/01/2021", "01/12/2020", "01/11/2020"}) == Rows{3, 2, 1});
  CHECK(rows_at({"01/01/2021", "12/01/2020", "11/01/2020"}) == Rows{3, 2, 1});
  CHECK_REFUSED(rows_at({"01/01/2020", "01/02/2020", "02/01/2020", "02/02/2020", "01/03/2020",
                         "03/01/2020", "02/03/2020", "03/02/2020", "03/03/2020"}),
                "line 2", "the day or the month");
}

TEST_CASE("numbers are times under such a heading, and a table without times keeps its order") {
  CHECK(rows_at({"0.3", "0", "0.1"}, "Time (s)") == Rows{2, 3, 0, 1});
  CHECK(rows_at({"17", "3", "40"}, "price") == Rows{1, 2, 3});
  CHECK(rows_at({"30", "10", "20"}, "at", {.time_column = "at"}) == Rows{2, 3, 1});
  CHECK(rows_at({"b", "a"}, "shop") == Rows{1, 2});
  CHECK(rows_at({"Feb", "Jan"}, "month", {.keeps_order = true}) == Rows{1, 2});
  CHECK(rows_at({"2020-09-01;10:00", "2020-09-01;09:00"}, "date;time") == Rows{2, 1});
}

TEST_CASE("a time that is missing, repeated or out of step is refused by its line") {
  CHECK_REFUSED(rows_at({"2020-09-01", "2020-09-02", ""}), "t.csv", "line 4", "no time");
  CHECK_REFUSED(rows_at({"2020-09-01", "2020-09-02", "2020-09-01"}), "line 4", "line 2");
  CHECK_REFUSED(rows_at({"2020-02-28", "2020-02-29", "2020-02-30"}), "line 4", "no date");
  CHECK_REFUSED(rows_at({"13/01/2020", "01/14/2020"}), "line 3", "no date");
  CHECK_REFUSED(rows_at({"Okt 2020", "Dez 2020"}), "line 2", "no date");
  CHECK_REFUSED(rows_at({"Feb", "Jan"}, "month"), "line 2", "no date");
  CHECK_REFUSED(rows_at({"0", "10", "25"}, "t"), "line 4", "whole number of steps");
  CHECK_REFUSED(rows_at({"2020-09-01", "2020-09-02", "2200-09-03"}), "line 4", "all gaps");
  CHECK_REFUSED(rows_at({"-1e308", "1e308"}, "t"), "line 3", "all gaps");
}

}  // namespace
}  // namespace time_series_test
}  // namespace sennit::test
