"""Print a line whenever a song's picture arrives or sharpens: radio.py < STREAM"""

import sys

import stegoctl

for update in stegoctl.Stego(threads=1).follow(sys.stdin.buffer):
    print(f"{update.seconds:.0f} s: {update.result.size}, layer {update.layers} of {update.total_layers}")
