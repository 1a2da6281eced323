import numpy as np
def permutation(key, cells):
    return key.derive("permutation").order(cells)
