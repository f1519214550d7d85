from sheet import Sheet


def test_change_reaches_the_end_of_a_chain():
    sheet = Sheet()
    sheet.set("A1", 1)
    sheet.set("A2", "=A1+1")
    sheet.set("A3", "=A2+1")
    assert sheet.get("A3") == 3
    sheet.set("A1", 10)
    assert sheet.get("A3") == 12
