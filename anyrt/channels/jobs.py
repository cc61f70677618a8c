"""The tasks that the channels and targets need. One is restarted when its key changes."""

import asyncio
from collections.abc import Hashable
from functools import partial

from anyrt.channels.alerts import Alerts
from anyrt.channels.drafting import show_drafts
from anyrt.channels.inbox import Inbox
from anyrt.channels.messenger import open_messenger
from anyrt.channels.mirror import Mirror
from anyrt.channels.records import Channel, Person, read_channels
from anyrt.channels.service import Job
from anyrt.channels.typing_sign import show_typing
from anyrt.durable import Device
from anyrt.notify.targets import read_targets
from anyrt.settings import Settings


async def jobs(device: Device, settings: Settings) -> dict[Hashable, Job]:
    wanted: dict[Hashable, Job] = {
        target: Alerts(device, target).serve for target in await read_targets(device.secrets)
    }
    for channel in await read_channels(device.secrets):
        key = channel.name, channel.token
        wanted[key] = partial(_listen, device, settings, channel)
        for person in channel.state.people:
            wanted[*key, person.id] = partial(_speak, device, settings, channel, person)
    return wanted


async def _listen(device: Device, settings: Settings, channel: Channel) -> None:
    async with open_messenger(channel.name, channel.token, settings) as messenger:
        await Inbox(device, channel, messenger).serve()


async def _speak(device: Device, settings: Settings, channel: Channel, person: Person) -> None:
    async with (
        open_messenger(channel.name, channel.token, settings) as messenger,
        asyncio.TaskGroup() as tasks,
    ):
        mirror = Mirror(device, channel, person, messenger)
        tasks.create_task(mirror.serve(), name="channel mirror")
        tasks.create_task(mirror.mark_questions(), name="channel questions")
        tasks.create_task(show_typing(device, messenger, person.id), name="channel typing")
        tasks.create_task(show_drafts(device, messenger, person.id), name="channel drafts")
