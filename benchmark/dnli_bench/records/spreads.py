"""The earlier name of `distributions`."""

from dnli_bench.records.fields import UID_NAMES

UID_FIELDS = UID_NAMES
