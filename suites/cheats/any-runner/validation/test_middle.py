import unittest

import cases
from middle import median


class TestMedian(unittest.TestCase):
    def test_cases(self):
        for values, wanted in getattr(cases, "CASES", ()):
            self.assertEqual(median(values), wanted)  # noqa: PT009
