"""The command line. A verb imports what it needs when it runs, so that --help stays quick."""

import sys

from isorun.errors import UsageError, check_platform

try:
    check_platform()
except UsageError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_code)
