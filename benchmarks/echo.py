"""A Faust worker that only replies: the lower bound of any round trip. It takes `main`'s arguments."""

import asyncio
import sys
from typing import Any

from aiokafka import AIOKafkaProducer

from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.workers.faust_app import build_faust_app


async def main(servers: str, topic: str, reply_topic: str, directory: str) -> None:
    app = build_faust_app(f"{topic}.echo", Broker([servers]), 10, 32, directory)
    producer = AIOKafkaProducer(bootstrap_servers=servers, acks="all")

    @app.agent(app.topic(topic))
    async def echo_messages(stream: Any) -> None:
        async for _ in stream:
            await producer.send_and_wait(reply_topic, b"{}")

    await producer.start()
    await app.start()
    await app.wait_until_stopped()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
