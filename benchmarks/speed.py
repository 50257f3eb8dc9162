"""Run the named speed and memory benchmarks, or all of them by default.

python benchmarks/speed.py [SECTION ...]
"""

import sys

import ratios
import waits

if __name__ == "__main__":
    sections = {section.__name__: section for section in (*ratios.SECTIONS, *waits.SECTIONS)}
    for section in sys.argv[1:] or sections:
        print(f"== {section}")
        sections[section]()
