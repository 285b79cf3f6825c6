"""The signals that ask isorun to stop."""

import signal

# Slurm's --signal, Grid Engine and LSF use USR1 or USR2 to warn that a job's time is almost up.
TERMINATING = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
