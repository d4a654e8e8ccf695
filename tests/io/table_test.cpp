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
}

TEST_CASE("a mark that may set off thousands is never guessed") {
  const std::string text = GENERATE("day;sales\n01.09.2020;1.000\n", "day;sales\n01.09;1.000\n",
                                    "day\tsales\nMon\t1.000\n", "sales\n1.000\n",
                                    "ids,sales\n\"1,2\",\"1,000\"\n", "ids|sales\n1,2|1,000\n");
  CAPTURE(text);
  CHECK_REFUSED(sales_in(text), "line 2", "thousands");
  const bool has_point = text.find("1.000") != std::string::npos;
  CHECK(Table{text}.numbers("sales", has_point ? ',' : '.') == std::vector<double>{1000});
  CHECK(Table{text}.numbers("sales", has_point ? '.' : ',') == std::vector<double>{1});
  CHECK(sales_in("day,sales\nMon,\"1,000\"\n") == std::vector<double>{1000});
}

TEST_CASE("a row of totals is no data, whatever its label") {
  const std::string label = GENERATE("Grand Total", "TOTAL:", "Yhteensa", "");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\nTue,2\nWed,4\n" + label + ",7\n"), "line 5", "total");
  CHECK(sales_in("day,sales\n1,1\n2,2\n3,4\n4,7\n").back() == 7);
}

TEST_CASE("a bad cell in the first row is refused, and does not make it the headings") {
  CHECK_REFUSED(sales_in("day,sales\n2020-09-01,#DIV/0!\n2020-09-02,1\n"), "line 2", "formula");
  CHECK_REFUSED(sales_in("day,sales\n2020-09-01,closed\n2020-09-02,1\n"), "line 2", "closed");
  CHECK_REFUSED(sales_in("day,sales\nMon,closed\nTue,closed\nWed,1\n"), "line 2", "closed");
  CHECK_REFUSED(sales_in("sales\n#REF!\n1\n"), "line 2", "#REF!");
  CHECK(sales_in("day,sales\n2020-09-01,n.a.\n2020-09-02,1\n") == std::vector<double>{-1, 1});
  CHECK(Table{"shop,2020-09-01\nA,1\n"}.numbers("2020-09-01") == std::vector<double>{1});
}

TEST_CASE("a unit, and a number as a heading, are refused by their line and cause") {
  CHECK_REFUSED(sales_in("day,sales\nMon,$1000\nTue,$5\n"), "line 2", "$1000", "currency");
  CHECK_REFUSED(sales_in("Shop\nday,sales\nMon,10%\nTue,5%\n"), "line 3", "10%", "percent");
  CHECK_REFUSED(sales_in("date,2020\n2020-09-01,1\n"), "line 1", "\"2020\"", "heading");
}

TEST_CASE("a table that is ambiguous or damaged is refused by its cause") {
  CHECK_REFUSED(sales_in("day;sales\nMon;1,500\n"), "t.csv", "line 2", "thousands");
  CHECK_REFUSED(sales_in("day;sales\nMon;1,5\nTue;2.5\n"), "line 3", "decimal comma");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\nTue,12 EUR\n"), "line 3", "12 EUR");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\nTue,2,5\n"), "line 3", "3 cells");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\nTotal,1\n"), "line 3", "total");
  CHECK_REFUSED(sales_in("day,sales\nMon,1\n\"Tue,2\n"), "line 3", "quote");
  CHECK_REFUSED(sales_in("sales\n1,5\n2,5\n3,5\n"), "line 2", "decimal comma");
  CHECK_REFUSED(sales_in("1,2\n3,4\n"), "heading");
  CHECK_REFUSED(sales_in(""), "heading");
  CHECK_REFUSED(sales_in("day,cost\nMon,1\n"), "0 columns", "\"cost\"");
  CHECK_REFUSED(sales_in(std::string{"a\0b", 3}), "UTF-16");
}

}  // namespace
}  // namespace table_test
}  // namespace sennit::test
