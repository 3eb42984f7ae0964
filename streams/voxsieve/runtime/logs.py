"""Logs that hold no audio, voiceprints or secrets."""

import logging


def configure_logging(role: str) -> None:
    logging.basicConfig(level=logging.WARNING, format=f"%(asctime)s %(levelname)s {role}: %(message)s")
    logging.getLogger("voxsieve").setLevel(logging.INFO)
    # These log each retry while a broker is away, and some of their errors quote whole messages.
    # The watchdog reports outages instead.
    for name in ("aiokafka", "faust", "mode"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("aiokafka.consumer.group_coordinator").setLevel(logging.ERROR)  # Says why it cannot join.
