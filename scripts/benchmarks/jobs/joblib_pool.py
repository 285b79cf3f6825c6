"""Twenty jobs on two of joblib's workers, with one thread each: python joblib_pool.py MODULE FOLDER"""

import importlib
import os
import sys
from pathlib import Path

from joblib import Parallel, delayed


def job(module, fold, folder):
    folder.mkdir()
    return importlib.import_module(module).fit(fold, folder)


if __name__ == "__main__":
    pools = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    os.environ.update(dict.fromkeys(pools, "1"))
    module, folder = sys.argv[1], Path(sys.argv[2])
    Parallel(2, batch_size=1)(delayed(job)(module, n % 5, folder / str(n)) for n in range(20))
