#include <cmath>
#include <string>
#include <vector>

#include <catch2/catch.hpp>

#include <sennit/io.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace table_test {
namespace {

/// Returns the column "sales", with -1 for each gap.
std::vector<double> sales_in(const std::string& text) {
  std::vector<double> values = Table{text, "t.csv"}.numbers("sales");
  for (double& value : values) value = std::isnan(value) ? -1 : value;
  return values;
}

TEST_CASE("a table reads alike however a spreadsheet has saved it") {
  const std::string text = GENERATE(
      "month,sales\nJan,1234.5\nFeb,\nMar,-2\n",
      "\xEF\xBB\xBFMonth;Sales\r\nJan;1234,5\r\nFeb;NA\r\nMar;-2",
      "month\tSALES\rJan\t1.234,5\rFeb\tn/a\rMar\t\xE2\x88\x92"
      "2\r",
      "Report, 2024;\n;\nmonth;sales\n\nJan;1\xC2\xA0"
      "234,50\n;\nFeb;-\nMar;-2\n;\n",
      "Year,2024\n\"month\",\"sales\"\n\"Jan, \"\"1\"\"\nst\",\"1,234.5\"\nFeb,\"\"\nMar, -2 \n",
      "sep=|\nmonth|sales|\nJan|1234.5|\nFeb||\nMar|-2e0|\n", ",sales\n0,1234.5\n1,NaN\n2,-2\n",
      "My shop\nsales\n1234.5\n\n-2\n\n");
  CAPTURE(text);
  CHECK(sales_in(text) == std::vector<double>{1234.5, -1, -2});
}

TEST_CASE("a gap in the first row is kept, and another column can show the decimal mark") {
  CHECK(sales_in("day;sales\nMon;\nTue;NA\nWed;3\n") == std::vector<double>{-1, -1, 3});
  CHECK(sales_in("rate;sales\n0,5;1.500\n") == std::vector<double>{1500});
  CHECK(sales_in("rate;sales\n0.5;1.500\n") == std::vector<double>{1.5});
}

TEST_CASE("a table that is ambiguous or damaged is refused by its cause") {
  CHECK_REFUSED(sales_in("day;sales\nMon;1,500\n"), "t.csv", "line 2", "thousands");
  CHECK_REFUSED(sales_in("day;sales\nMon;1,5\nTue;2.5\n"), "line 3", "decimal comma");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\nTue,12 EUR\n"), "line 3", "12 EUR");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\nTue,2,5\n"), "line 3", "3 cells");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\nTotal,1\n"), "line 3", "total");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\n\"Tue,2\n"), "line 3", "quote");
  CHECK_REFUSED(sales_in("sales\n1,5\n2,5\n3,5\n"), "decimal comma");
  CHECK_REFUSED(sales_in("1,2\n3,4\n"), "heading");
  CHECK_REFUSED(sales_in(""), "heading");
  CHECK_REFUSED(sales_in("day,cost\nMon,1\n"), "0 columns", "\"cost\"");
  CHECK_REFUSED(sales_in(std::string{"a\0b", 3}), "UTF-16");
}

}  // namespace
}  // namespace table_test
}  // namespace sennit::test
