"""Telegram's Bot API as a `Messenger`, by long polling, on python-telegram-bot."""

import asyncio
import re
import time
import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

import telegram
from telegram import constants, error
from telegram.request import HTTPXRequest

from anyrt.channels.messenger import (
    BadToken,
    Blocked,
    Bot,
    Button,
    Contested,
    MessengerError,
    Pressed,
    Rejected,
    Said,
    SlowDown,
    Upload,
)
from anyrt.channels.text import Room, Text, plain, span, units
from anyrt.effects.http.proxy import is_for_proxy
from anyrt.settings import Settings

POLL_S = 50
_IDLE_S = 0.25  # between polls, for a server that answers an empty one at once
_REPLY_S, _FILE_S = 30, 300
_TOKEN = re.compile(r"[0-9]+:[A-Za-z0-9_-]+")
_NO_PREVIEW = telegram.LinkPreviewOptions(is_disabled=True)
_IN_ADDRESS = re.compile(r"(?<=\S)\.(?=[^\s.])")  # it becomes a dot that only looks the same
_PHOTOS = ("image/jpeg", "image/png", "image/webp")
_ROW_CHARS = 24  # buttons with longer labels than this together get a row each

# It announces that `retry_after` will become a timedelta. Both kinds are handled.
warnings.filterwarnings("ignore", r"Deprecated since version v22\.2.*`retry_after`")


class _Request(HTTPXRequest):
    """An emulator may leave out fields that the library insists on, and that we never read."""

    @staticmethod
    def parse_json_payload(payload: bytes) -> dict[str, Any]:
        reply = HTTPXRequest.parse_json_payload(payload)
        _complete(reply)
        return reply


def _complete(value: object) -> None:
    if isinstance(value, dict):
        if "first_name" in value and "id" in value and "type" not in value:
            value.setdefault("is_bot", False)
        if "data" in value and "from" in value:
            value.setdefault("chat_instance", "")
        if "chat" in value:
            value.setdefault("message_id", 0)
            value["date"] = 1  # not 0, which would mark the message as inaccessible
    for inner in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        _complete(inner)


@asynccontextmanager
async def connect(token: str, settings: Settings) -> AsyncIterator["Telegram"]:
    if not _TOKEN.fullmatch(token):
        raise BadToken("a bot's token looks like 123456:ABC-def; copy it whole from @BotFather")
    url = settings.channels.telegram_url.rstrip("/")
    proxy = settings.http.proxy if is_for_proxy(urlsplit(url).hostname or "", ()) else None
    async with _Request(
        read_timeout=_REPLY_S,
        write_timeout=_REPLY_S,
        connect_timeout=_REPLY_S,
        media_write_timeout=_FILE_S,
        proxy=proxy,
        httpx_kwargs={"trust_env": False},
    ) as request:
        yield Telegram(
            telegram.Bot(
                token, f"{url}/bot", f"{url}/file/bot", request=request, get_updates_request=request
            )
        )


class Telegram:
    room = Room(
        units=constants.MessageLimit.MAX_TEXT_LENGTH, marks=constants.MessageLimit.MESSAGE_ENTITIES
    )
    max_download_bytes = int(constants.FileSizeLimit.FILESIZE_DOWNLOAD)
    max_upload_bytes = int(constants.FileSizeLimit.FILESIZE_UPLOAD)

    def __init__(self, bot: telegram.Bot) -> None:
        self._bot = bot
        # Confirms what the last poll gave, and is then dropped: after a week without updates the
        # next id is random, and an old offset could confirm updates that were never seen.
        self._offset: int | None = None

    async def identify(self) -> Bot:
        with self._errors():
            me = await self._bot.get_me()
        return Bot(id=str(me.id), name=me.name, link=f"https://t.me/{me.username}?start=")

    async def receive(self) -> list[Said | Pressed]:
        began, kinds = time.monotonic(), ("message", "callback_query")
        with self._errors():
            updates = await self._bot.get_updates(self._offset, None, POLL_S, kinds)
        self._offset = updates[-1].update_id + 1 if updates else None
        if not updates:
            await asyncio.sleep(began + _IDLE_S - time.monotonic())
        return [news for update in updates if (news := _news_in(update))]

    async def download(self, file: Upload) -> bytes:
        with self._errors():
            found = await self._bot.get_file(file.handle)
            try:
                return bytes(await found.download_as_bytearray())
            except error.InvalidToken:  # the library's word for any 404
                raise Rejected("Telegram no longer has the file") from None

    async def send(
        self, person: str, text: Text, *, buttons: Sequence[Button] = (), quiet: bool = False
    ) -> str:
        try:
            with self._errors():
                sent = await self._bot.send_message(
                    person,
                    "".join(each.text for each in text),
                    entities=entities_of(text),
                    reply_markup=_keyboard(buttons),
                    link_preview_options=_NO_PREVIEW,
                    disable_notification=quiet,
                )
        except Rejected:
            if not any(each.marks for each in text):
                raise
            # Telegram has rules of its own for links, and refuses a whole message for one.
            spelled = plain(text)
            fits = units(spelled) <= self.room.units
            bare = span(spelled if fits else "".join(each.text for each in text))
            return await self.send(person, (bare,), buttons=buttons, quiet=quiet)
        return str(sent.message_id)

    async def send_file(
        self, person: str, name: str, mime: str, content: bytes, *, quiet: bool = False
    ) -> None:
        """Always as bytes: Telegram would fetch a URL, and the library would read a path."""
        file = telegram.InputFile(content, name)
        if mime in _PHOTOS and len(content) <= constants.FileSizeLimit.PHOTOSIZE_UPLOAD:
            with suppress(Rejected), self._errors():  # a photo must also have a certain shape
                await self._bot.send_photo(person, file, disable_notification=quiet)
                return
        with self._errors():
            await self._bot.send_document(person, file, disable_notification=quiet)

    async def rewrite(self, person: str, message_id: str, text: Text) -> None:
        with self._errors():
            await self._bot.edit_message_text(
                "".join(each.text for each in text),
                person,
                int(message_id),
                entities=entities_of(text),
                link_preview_options=_NO_PREVIEW,
            )

    async def acknowledge(self, press: Pressed, text: str) -> None:
        most = constants.CallbackQueryLimit.ANSWER_CALLBACK_QUERY_TEXT_LENGTH
        with self._errors():
            await self._bot.answer_callback_query(press.id, text[: most // 2])

    async def show_draft(self, person: str, draft_id: int, text: str) -> None:
        """A draft has no switch for link previews, so it must have nothing like a link."""
        most = self.room.units // 2 - 1  # a character may take two units
        shown = _IN_ADDRESS.sub("\u2024", text)
        shown = shown if len(shown) <= most else "…" + shown[-most:]
        with self._errors():
            await self._bot.send_message_draft(int(person), draft_id, shown.replace("://", ":∕∕"))

    async def show_typing(self, person: str) -> None:
        with self._errors():
            await self._bot.send_chat_action(person, constants.ChatAction.TYPING)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except error.TelegramError as failure:
            # A proxy's error page may quote the address, of which the token is a part.
            said = failure.message.replace(self._bot.token.partition(":")[2], "…")[:300]
            raise _translated(failure, said) from None


def _translated(failure: error.TelegramError, said: str) -> MessengerError:
    match failure:
        case error.RetryAfter(retry_after=wait):
            wait_s = wait.total_seconds() if isinstance(wait, timedelta) else wait
            return SlowDown(f"Telegram asks for a pause of {wait_s:g} s", wait_s)
        case error.InvalidToken():
            return BadToken("Telegram refuses the bot's token; get a new one from @BotFather")
        case error.Forbidden():
            return Blocked(f"Telegram says: {said}")
        case error.Conflict():
            return Contested(f"another program or a webhook takes this bot's messages ({said})")
        case error.BadRequest():
            return Rejected(f"Telegram says: {said}")
    return MessengerError(f"cannot reach Telegram: {said}")


def entities_of(text: Text) -> list[telegram.MessageEntity]:
    """Formatting is sent beside the text, so nothing in the text can be read as markup."""
    entities, at = [], 0
    for is_quote, group in groupby(text, lambda each: "quote" in each.styles):
        spans = list(group)
        if is_quote:
            size = sum(units(each.text) for each in spans)
            entities.append(telegram.MessageEntity("blockquote", at, size))
        for each in spans:
            # Code can have no other style, and be no link.
            size, styles, code = units(each.text), each.styles - {"quote"}, {"code", "pre"}
            if each.link:
                entities.append(telegram.MessageEntity("text_link", at, size, url=each.link))
            for style in sorted(styles - code if each.link else styles & code or styles):
                entities.append(
                    telegram.MessageEntity(style, at, size, language=each.language or None)
                )
            at += size
    return entities


def _keyboard(buttons: Sequence[Button]) -> telegram.InlineKeyboardMarkup | None:
    keys = [telegram.InlineKeyboardButton(b.label, callback_data=b.data) for b in buttons]
    is_short = len(keys) <= 4 and sum(len(each.label) for each in buttons) <= _ROW_CHARS
    rows = [keys] if is_short else [[key] for key in keys]
    return telegram.InlineKeyboardMarkup(rows) if keys else None


def _news_in(update: telegram.Update) -> Said | Pressed | None:
    chat, user = update.effective_chat, update.effective_user
    if not (chat and user) or chat.type != chat.PRIVATE or chat.id != user.id:
        return None
    if press := update.callback_query:
        return Pressed(id=press.id, person=str(user.id), data=press.data or "")
    if not (message := update.message):
        return None
    text, file = _text_in(message), _file_in(message)
    if not (text or file or message.effective_attachment):  # a note, such as that one was pinned
        return None
    replied = message.reply_to_message
    return Said(
        id=str(message.message_id),
        person=str(user.id),
        name=f"{user.full_name} (@{user.username})" if user.username else user.full_name,
        text=text,
        file=file,
        reply_to=str(replied.message_id) if replied else None,
        replied_text=(replied and (replied.text or replied.caption)) or "",
    )


def _text_in(message: telegram.Message) -> str:
    if place := message.location:
        return f"[location: {place.latitude}, {place.longitude}]"
    if message.sticker:
        return message.sticker.emoji or ""
    if not (text := message.text or message.caption):
        return ""
    hidden = [each.url for each in (*message.entities, *message.caption_entities) if each.url]
    return "\n".join([*["[forwarded]"] * bool(message.forward_origin), text, *hidden])


def _file_in(message: telegram.Message) -> Upload | None:
    if message.photo:
        photo = max(message.photo, key=lambda each: each.width * each.height)
        size = photo.file_size or 0
        return Upload(handle=photo.file_id, name="photo.jpg", mime="image/jpeg", size=size)
    usual_names = {
        "file": message.document,
        "audio": message.audio,
        "voice.ogg": message.voice,
        "video.mp4": message.video or message.video_note,
    }
    for name, file in usual_names.items():
        if file:
            return Upload(
                handle=file.file_id,
                name=getattr(file, "file_name", None) or name,
                mime=getattr(file, "mime_type", None) or "",
                size=file.file_size or 0,
            )
    return None
