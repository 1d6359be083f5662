"""All the programs of the corpus."""

from corpus import clean, growing, libraries, unfreed

LEAKING = growing.LEAKING | unfreed.LEAKING | libraries.LEAKING
CLEAN = clean.CLEAN | libraries.CLEAN
