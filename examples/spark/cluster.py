"""What the launchers beside this file need to know of a Spark cluster."""

import time
from typing import Any


def running_slots(spark: Any) -> int:
    """The tasks that the present executors can run at once."""
    context = spark._jsc.sc()  # PySpark itself has no such call
    profile = context.resourceProfileManager().defaultResourceProfile()
    return int(context.maxNumConcurrentTasks(profile))


def count_slots(spark: Any, wanted: int | None, patience: float) -> int:
    """Returns `wanted` if the cluster can run so many tasks at once, or else all that it can run.

    Spark's defaultParallelism is no such number: it is at least 2, and users set it freely.
    """
    settings = spark.getConf()
    if settings.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
        executors = int(settings.get("spark.dynamicAllocation.maxExecutors", "0"))
        cores = int(settings.get("spark.executor.cores", "0"))
        most = executors * (cores // int(settings.get("spark.task.cpus", "1")))
        if wanted and most and wanted > most:
            raise ValueError(f"{wanted} tasks must run at once, but Spark may run only {most}.")
        if wanted or most:
            return wanted or most
        raise ValueError(
            "under dynamic allocation, give the number of tasks, or set "
            "spark.dynamicAllocation.maxExecutors and spark.executor.cores."
        )
    # Executors register one by one, so their number counts once it has stood for a while.
    settling = 0 if spark.master.partition("[")[0] == "local" else 5
    slots = running_slots(spark)
    start = changed = time.monotonic()
    while not (slots >= wanted if wanted else slots and time.monotonic() - changed >= settling):
        if time.monotonic() - start >= (patience if settling else 0):
            raise ValueError(f"{wanted or 1} tasks must run at once, but Spark has {slots} slots.")
        time.sleep(0.2)
        if (now := running_slots(spark)) != slots:
            slots, changed = now, time.monotonic()
    return wanted or slots
