"""Runs every probe on a driver library, and prints a digest of each result as JSON.

python tests/simulator/record.py libcuda.so.1 > tests/simulator/recorded.json
"""

import argparse
import hashlib
import itertools
import json
import multiprocessing
import zipfile

from cuda_driver import Driver, DriverError
from layout_probes import fault_probes, layout_probes
from scalar_probes import scalar_probes

FAULT = "fault"


def result_of(driver, make_launch):
    try:
        return driver.run(make_launch())[0]
    except DriverError as error:
        return error


def digest(result):
    return FAULT if isinstance(result, DriverError) else hashlib.sha256(result).hexdigest()[:16]


def run_alone(library, name):
    return result_of(Driver(library), dict(fault_probes())[name])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("--keep", help="a zip file for the whole results, to study a difference")
    options = parser.parse_args()
    names = [name for name, _ in fault_probes()]
    with multiprocessing.get_context("spawn").Pool(len(names), maxtasksperchild=1) as pool:
        faults = pool.starmap_async(run_alone, [(options.library, name) for name in names], chunksize=1)
        driver = Driver(options.library)
        results = {
            name: result_of(driver, make) for name, make in itertools.chain(scalar_probes(), layout_probes())
        }
        results.update(zip(names, faults.get(), strict=True))
    if options.keep:
        with zipfile.ZipFile(options.keep, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, result in results.items():
                archive.writestr(name, result if isinstance(result, bytes) else str(result))
    digests = {name: digest(result) for name, result in results.items()}
    print(json.dumps({"version": 1, "device": driver.name(), "digests": digests}, indent=1))


if __name__ == "__main__":
    main()
