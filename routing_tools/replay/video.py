"""Draws episodes side by side, in a window or in a GIF."""

import io
import itertools
import math
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from routing_analysis.console import InputError
from routing_analysis.files import write_files

from .episodes import Episode
from .loading import format_error
from .policies import LoadedPolicy

TILE_WIDTH = 300
MAX_STEPS = 1000
MAX_RUNS = 12
FPS = 20  # steps are skipped if the env's render_fps is higher


class Tile(NamedTuple):
    image: Image.Image  # a step of an episode, under its title and caption
    end_frame: int  # the index of the first frame that shows a later step
    is_last: bool


def check_display() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    if has_display:
        pygame.display.init()
    if not has_display or pygame.display.get_driver() == "offscreen":  # SDL's silent fallback
        raise InputError("--watch needs a display, and there is none; use --gif FILE instead")


def check_renderable(loaded: LoadedPolicy) -> None:
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # some envs draw nothing with dummy video
    try:
        with loaded.make_env() as env:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                raise InputError("its render_modes lack rgb_array")
            has_context = {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
            is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
            if is_mujoco and sys.platform == "linux" and not has_context:
                raise InputError("with no display, set MUJOCO_GL to egl or osmesa")
        with loaded.make_env(render_mode="rgb_array") as env:
            env.reset(seed=0)
            env.render()
    except Exception as error:
        env_id = loaded.record["env_id"]
        raise InputError(f"cannot render {env_id}: {format_error(error)}") from error


def render_image(env: gym.Env, width: int) -> Image.Image:
    frame = np.asarray(env.render())
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = 255 * frame
    image = Image.fromarray(frame.clip(0, 255).astype(np.uint8)).convert("RGB")
    height = max(1, width * image.height // image.width)
    return image.resize((width, height), Image.Resampling.BOX)


def draw_tiles(
    steps: Iterator[Episode],
    title: str,
    format_caption: Callable[[Episode], str],
    width: int = TILE_WIDTH,
) -> Iterator[Tile]:
    """`steps` comes from run_episode, with render_mode="rgb_array". It renders only visible steps."""
    font = ImageFont.load_default(15)
    heading = textwrap.fill(title, width // 9 + 1, max_lines=2, placeholder=" ...")
    previous_end_frame = 0
    for episode in steps:
        end_frame = math.ceil(episode.length * FPS / (episode.env.metadata.get("render_fps") or 30))
        if end_frame > previous_end_frame or episode.outcome:
            previous_end_frame = end_frame
            image = render_image(episode.env, width)
            tile = Image.new("RGB", (width + 4, image.height + 60), "#333333")
            tile.paste(image, (2, 58))
            ImageDraw.Draw(tile).text((8, 2), heading, "white", font, spacing=2)
            ImageDraw.Draw(tile).text((8, 38), format_caption(episode), "#cccccc", font)
            yield Tile(tile, end_frame, bool(episode.outcome))


def compose_frames(clips: Sequence[Iterable[Tile]]) -> Iterator[Image.Image]:
    """Yields FPS frames per second. A clip keeps its last tile until two seconds after all end.

    No iterator is advanced past its last tile, since closing an env can close pygame's window.
    """
    iterators = [iter(clip) for clip in clips]
    tiles = [next(iterator) for iterator in iterators]
    row_count = math.ceil(len(tiles) / 4)
    column_count = math.ceil(len(tiles) / row_count)
    width = tiles[0].image.width
    height = max(tile.image.height for tile in tiles)
    for frame_index in itertools.count():
        if all(tile.is_last and frame_index >= tile.end_frame + 2 * FPS for tile in tiles):
            return
        frame = Image.new("RGB", (width * column_count, height * row_count), "#333333")
        for i, iterator in enumerate(iterators):
            while tiles[i].end_frame <= frame_index and not tiles[i].is_last:
                tiles[i] = next(iterator)
            row, column = divmod(i, column_count)
            frame.paste(tiles[i].image, (width * column, height * row))
        yield frame


def write_gif(path: Path, clips: Sequence[Iterable[Tile]]) -> None:
    """Runs the episodes one after another, since an env may use the global random generators."""
    frames = compose_frames([list(clip) for clip in clips])
    buffer = io.BytesIO()
    timing = {"duration": 1000 // FPS, "loop": 0}
    next(frames).save(buffer, "GIF", save_all=True, append_images=frames, **timing)
    write_files({path: buffer.getvalue()})
    print(f"wrote {path}")


def show_clips(clips: Sequence[Iterable[Tile]]) -> bool:
    """Runs the episodes together in a window. Returns False if the user closes it."""
    import pygame

    clock = pygame.time.Clock()
    for frame in compose_frames(clips):
        window = pygame.display.get_surface()
        if window is None or window.size != frame.size:
            window = pygame.display.set_mode(frame.size)
            pygame.display.set_caption("replay")
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            return False
        window.blit(pygame.image.frombytes(frame.tobytes(), frame.size, "RGB"))
        pygame.display.flip()
        clock.tick(FPS)
    return True
