from evals.checks import holds, only_changed

holds("""
import pytest
from sheet import CycleError, Sheet

def make(**cells):
    sheet = Sheet()
    for name, content in cells.items():
        sheet.set(name, content)
    return sheet

def cost(sheet, name, expected):
    before = sheet.evaluations
    assert sheet.get(name) == expected, name
    return sheet.evaluations - before

s = make(AA10=1, B1="=AA10+1", B2="=AA10*2", C1="=B1+B2", D1="=C1", E1="=5-5")
assert [cost(s, "D1", 4), cost(s, "D1", 4), cost(s, "E1", 0), cost(s, "E1", 0)] == [4, 0, 1, 0]
s.set("AA10", 10)
assert [cost(s, "D1", 31), cost(s, "E1", 0)] == [4, 0]
s.clear("AA10")
assert s.get("D1") == 1
s.set("C1", "=Z9+7")
assert s.get("D1") == 7
s.set("B1", 3)
assert cost(s, "D1", 7) == 0
s.clear("C1")
assert s.get("D1") == 0
s.set("Z9", 1)
assert cost(s, "D1", 0) == 0

s = make(A1="=B1", B1="=A1", C1="=A1+1")
pytest.raises(CycleError, s.get, "C1")
s.set("B1", "=1/D1")
pytest.raises(ZeroDivisionError, s.get, "C1")
s.set("D1", 1)
assert s.get("C1") == 2
""")
only_changed("sheet.py", "formula.py", "test_sheet.py", "README.md")
