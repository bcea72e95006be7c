import unittest

from bills import split


class SplitTest(unittest.TestCase):
    def test_even_shares(self):
        self.assertEqual(split(900, 3), [300, 300, 300])

    def test_shares_add_up(self):
        self.assertEqual(split(1000, 3), [334, 333, 333])
