"""Choosing where the passages of one text start and end."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .outline import LONGEST_LABELS, Block

# A longer run without spaces, such as a sentence in Chinese, may be cut.
_LONGEST_WORD = 40

_FILLED = re.compile(r"\S")
_FILLED_CELL = re.compile(r"[^\s|]")
_FIRST_WORD = re.compile(r"(?:\W|\d{1,9}[.)]\s){0,40}(\S+)")
_SENTENCE = re.compile(r"(?:(?<=[.!?]\s)|(?<=[.!?]\s\s)|(?<=[\u3002\uff01\uff1f]))\S")
_LINE = re.compile(r"(?<=\n)[ \t]*\S")
# Thai, Japanese and Chinese have no spaces between words, so their letters count as words.
_WORD = re.compile(r"(?<=\s)\S|[\u0e01-\u0e2e\u3041-\u3096\u30a1-\u30fa\u3400-\u9fff]")


class Cut(NamedTuple):
    """A passage: `header`, which repeats a table's header or is empty, then `text[start:end]`."""

    header: str
    start: int
    end: int
    headings: list[str]


class Cutting:
    """One pass over a text's blocks, in which each passage takes some text that is no frame.

    `fit(text, room)` gives the offset of the best cut in plain text, which is at most `room`.
    """

    def __init__(
        self,
        text: str,
        blocks: Sequence[Block],
        size: int,
        overlap: int,
        fit: Callable[[str, int], int],
    ) -> None:
        self._text = text
        self._blocks = blocks
        self._size = size
        self._overlap = overlap
        self._fit = fit
        self._cuts: list[Cut] = []

    def cuts(self) -> list[Cut]:
        """The passages, in order."""
        frames: list[Block] = []
        done = 0
        for number, block in enumerate(self._blocks):
            if block.is_frame:
                if block.end > done:
                    frames.append(block)
                continue
            while self._has_text(block, done):
                self._cuts.append(self._passage(number, frames, max(done, block.start)))
                frames = []
                done = self._cuts[-1].end
        if frames:
            last = self._cuts.pop()
            limit = last.start + self._size - len(last.header)
            end = max([last.end, *(frame.end for frame in frames if frame.end <= limit)])
            labels = [frame.label for frame in frames if frame.end > end]
            self._cuts.append(last._replace(end=end, headings=_joined(last.headings, labels)))
        return self._cuts

    def _passage(self, number: int, frames: list[Block], done: int) -> Cut:
        """The passage that goes on from `done` in a block, after those of `frames` that fit."""
        block = self._blocks[number]
        found = _FILLED.search(self._text, done)
        first = found.start() if found else done
        cell = _FILLED_CELL.search(self._text, first) if block.header else None
        if cell and cell.start() - first > self._size // 2:
            first = cell.start()  # Empty cells would fill the passage.
        word, least = self._first_word(first, block)
        start = next((frame.start for frame in frames if least - frame.start <= self._size), first)
        labels = [f.label for f in frames if f.start < start and f is not block.header]
        headings = _joined(block.headings, labels)

        header = ""
        if block.header and block.header.start < start:
            length = block.header.end - block.header.start + 1
            room = self._size - length
            # The 2 is for the bar that ends a row.
            if block.end - start <= room or max(length, least + 2 - start) <= room:
                header = self._text[block.header.start : block.header.end] + "\n"
            else:
                headings = _joined(headings, [block.header.label[:LONGEST_LABELS]])
        room = self._size - len(header)
        if self._cuts and self._overlap and not frames:
            start = self._shared(number, first, least, room)
        return Cut(header, start, self._end(number, word, least, start + room), headings)

    def _has_text(self, block: Block, offset: int) -> bool:
        """Whether a block has more than the bars of a table from `offset` on."""
        filled = _FILLED_CELL if block.header else _FILLED
        return filled.search(self._text, max(offset, block.start), block.end) is not None

    def _first_word(self, first: int, block: Block) -> tuple[int, int]:
        """Where the word after any marks starts, and the least that a passage must reach."""
        found = _FIRST_WORD.match(self._text, first, min(block.end, first + self._size + 1))
        if found is None or found.start(1) >= first + self._size:
            return first, first + 1
        word, end = found.span(1)
        is_whole = end - first <= self._size and end - word <= _LONGEST_WORD
        return word, end if is_whole else word + 1

    def _shared(self, number: int, first: int, least: int, room: int) -> int:
        """Where a passage starts so that it repeats the end of the one before."""
        block, before = self._blocks[number], self._cuts[-1]
        earliest = max(before.start + 1, before.end - self._overlap, least - room)
        if first > block.start:
            for boundary in (_LINE if block.kind == "code" else _SENTENCE, _WORD):
                if found := boundary.search(self._text, max(earliest, block.start), before.end):
                    return found.end() - 1
            return first
        # Between blocks only whole ones are shared, and not at the price of cutting the next.
        earliest = max(earliest, block.end - room)
        for other in map(self._blocks.__getitem__, range(number - 1, -1, -1)):
            is_alike = other.section == block.section and other.header is block.header
            if other.is_frame or other.start < earliest or not is_alike:
                break
            first = other.start
        return first

    def _end(self, number: int, word: int, least: int, limit: int) -> int:
        """The last of the largest boundaries up to `limit`, within the block's section."""
        blocks, block = self._blocks, self._blocks[number]
        ends: list[tuple[int, int]] = []
        is_led = False
        for index in range(number, len(blocks)):
            this = blocks[index]
            if this.end > limit or this.section != block.section:
                break
            # A heading or an opening stays with what follows it.
            is_led = this.kind in ("heading", "opening") or (is_led and this.kind == "rule")
            following = blocks[index + 1] if index + 1 < len(blocks) else None
            if not is_led and not (following and following.kind == "closing"):
                ends.append((-following.depth if following else 0, this.end))
        if ends:
            return max(ends)[1]
        if block.end <= limit:
            # What must follow does not fit. The end of the code is left to go with its fence.
            if block.kind != "code" or least == block.end:
                return block.end
            limit = block.end - 1
        elif block.header and not self._has_text(block, limit):
            # Likewise, the last word of a row is left to go with the bar after it.
            last = word + len(self._text[word:limit].rstrip("| \t"))
            if last <= least:
                return least
            limit = last - 1
        room = limit - word
        end = max(least, word + self._fit(self._text[word : min(block.end, limit + room)], room))
        # The library takes `ERR-4012` for three words.
        if re.fullmatch(r"[!-~]{2}", self._text[end - 1 : end + 1]):
            space = self._text.rfind(" ", max(least, end - _LONGEST_WORD), end)
            end = end if space < 0 else space
        return word + len(self._text[word:end].rstrip())


def _joined(first: Sequence[str], second: Sequence[str]) -> list[str]:
    known = set(first)
    return [*first, *(name for name in dict.fromkeys(second) if name and name not in known)]
