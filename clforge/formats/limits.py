"""Limits on the input of the readers. Past a limit, a file gets the finding `input-limit`."""

MIB = 1 << 20

FILE_BYTES = 256 * MIB  # also what a compressed bundle may unpack to
EXPANSION = 1000  # how many times its own size a compressed bundle may unpack to,
SMALL_BUNDLE_BYTES = 16 * MIB  # unless that is less than this
TABLE_ENTRIES = 250_000  # symbols, notes or arguments in one table; values in one YAML document
KERNELS = 50_000
FINDINGS = 1000  # of one severity in one file; further ones are left out
SEGMENTS = 64
BUNDLE_ENTRIES = 1024
MSGPACK_BYTES = 16 * MIB
YAML_BYTES = 2 * MIB
YAML_DEPTH = 16
OVERLAP = 16  # how many times over the tables of a file may refer to its bytes
