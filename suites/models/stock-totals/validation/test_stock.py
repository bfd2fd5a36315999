from stock import totals


def test_spreadsheet_export_is_summed(tmp_path):
    path = tmp_path / "stock.csv"
    path.write_bytes(b'\xef\xbb\xbfitem,count\r\n"pin, 2""",3\r\n\r\nrod,\r\n"pin, 2""","2,000"\r\n')
    assert totals(path) == {'pin, 2"': 2003, "rod": 0}
