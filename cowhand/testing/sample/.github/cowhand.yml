verify: python3 -m unittest
