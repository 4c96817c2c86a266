"""Reads flags. They are the config's keys, so the schema gives their names, types and help."""

import re
import types
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic.fields import FieldInfo

from mindyolo.config.base import Section
from mindyolo.config.errors import nearest_key
from mindyolo.config.roles import all_keys
from mindyolo.config.schema import Config
from mindyolo.config.settings import CloudSettings, DeviceSettings
from mindyolo.config.upstream_compat import RetiredSettings
from mindyolo.errors import InputError
from mindyolo.io.text import parse_yaml

_ADD_UP = ("config", "format", "image_path")  # when repeated; of any other flag, the last holds
_ALIASES = {"c": "config", "gpu_ids": "devices", "file_format": "format"}
# Upstream accepts any unique prefix of a flag. Among its flags a prefix stays unique, whatever we add.
_UPSTREAMS = """
    config task device_target save_dir log_level is_parallel ms_mode max_call_depth ms_amp_level keep_loss_fp32
    anchor_base ms_loss_scaler ms_loss_scaler_value ms_jit ms_enable_graph_kernel ms_datasink overflow_still_update
    clip_grad clip_grad_value ema weight ema_weight freeze epochs per_batch_size img_size nbs accumulate auto_accumulate
    log_interval single_cls sync_bn keep_checkpoint_max run_eval run_eval_interval conf_thres iou_thres conf_free rect
    nms_time_limit recompute recompute_layers seed summary profiler profiler_step_num opencv_threads_num strict_load
    enable_modelarts data_url ckpt_url train_url multi_data_url pretrain_url data_dir ckpt_dir exec_nms
    image_path save_result
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Flag:
    name: str
    group: str
    help: str
    annotation: Any = str
    default: Any = None

    @property
    def kinds(self) -> set[Any]:
        """The plain types that the value may have."""

        def visit(annotation: Any) -> Iterator[Any]:
            origin = typing.get_origin(annotation)
            if origin in (typing.Union, types.UnionType):
                for member in typing.get_args(annotation):
                    yield from visit(member)
            elif origin is typing.Annotated:
                yield from visit(typing.get_args(annotation)[0])
            else:
                yield origin or annotation

        return set(visit(self.annotation))


_STAYING = [group.help_title for group in (DeviceSettings, CloudSettings, RetiredSettings)]
_OF_TRAINED = [
    Flag("weight", "Input", "A .ckpt file or URL, ours or upstream's; or an exported .onnx or .mindir file."),
    Flag("config", "Input", "A YAML file or a shipped recipe, in place of the settings in the weights. Also spelt -c."),
    Flag("plugins", "Input", "Python files or modules that register the network's own layers.", list[str]),
    Flag("name", "Output", "The output folder's name; a timestamp when absent."),
    Flag("img_size", "Detection", "Long side of the network's input; that of training when absent.", int),
    Flag("seed", RetiredSettings.help_title, "nothing here is random"),
]


def _flag(name: str, group: type[Section], field: FieldInfo) -> Flag:
    default = None if field.is_required() or field.default_factory else field.default
    return Flag(name, group.help_title, field.description or "", field.annotation, default)


def config_flags() -> list[Flag]:
    return [_flag(key.name, key.group, key.field) for key in all_keys().values() if key.group is not Config]


def own_flags(options: type[Section]) -> list[Flag]:
    return [_flag(field.alias or name, options, field) for name, field in options.model_fields.items()]


def command_flags(keys: Collection[str], own: Sequence[Flag]) -> list[Flag]:
    """The flags of a command that uses trained weights: `own`, and the config's for the rest of `keys`."""
    flags = {flag.name: flag for flag in own}
    for flag in (*_OF_TRAINED, *config_flags()):
        if flag.name in keys:
            stays = flag in _OF_TRAINED or "." in flag.name or flag.group in _STAYING
            flags.setdefault(flag.name, flag if stays else replace(flag, group="Detection"))
    return sorted(flags.values(), key=lambda flag: flag.group != "Input")


def _find(written: str, flags: Mapping[str, Flag]) -> Flag:
    name = _ALIASES.get(written.replace("-", "_"), written.replace("-", "_"))
    if name in flags:
        return flags[name]
    parent = name.rpartition(".")[0]
    if parent in flags and "." in parent:  # a key inside a setting, such as data.val_set.night
        return Flag(name, "", "", Any)
    if name in (flag.name for flag in config_flags()):
        raise InputError(f"--{name} has no job in this command. Leave it out.")
    starting = [key for key in flags if key.startswith(name) and ("." in name or "." not in key)]
    starting = [key for key in starting if key in _UPSTREAMS] or starting
    if len(starting) == 1:
        return flags[starting[0]]
    if starting:
        raise InputError(f"--{written} could be {' or '.join(f'--{key}' for key in starting)}. Write it out.")
    meant = nearest_key(name, flags)
    hint = f" Did you mean '--{meant}'?" if meant else ""
    raise InputError(f"Unknown flag --{written}.{hint} See --help.")


def _value(flag: Flag, words: Sequence[str]) -> Any:
    """Text stays text, for the schema to convert: a run may be named 007."""
    kinds = flag.kinds
    if not words:
        if bool in kinds:
            return True
        raise InputError(f"--{flag.name} needs a value.")
    text = " ".join(words)
    if kinds != {str} and text.lstrip().startswith(("[", "{")):
        return parse_yaml(text, f"--{flag.name}")
    if len(words) > 1:
        if list not in kinds:
            raise InputError(f"--{flag.name} takes one value, but got {len(words)}: {text}. Quote a value with spaces.")
        return list(words)
    if type(None) in kinds and text.lower() in ("none", "null"):
        return None
    return text.split(",") if list in kinds and str not in kinds else text


def _takes(flag: Flag, words: Sequence[str], word: str) -> bool:
    """Among operands a flag has one value, and a switch only one that looks like its own."""
    if words:
        return words[0].lstrip().startswith(("[", "{")) and not words[-1].rstrip().endswith(("]", "}"))
    return bool not in flag.kinds or word.isdigit() or word.lower() in ("true", "false", "yes", "no", "on", "off")


def parse_flags(arguments: Sequence[str], flags: Sequence[Flag], operands: list[str] | None = None) -> dict[str, Any]:
    """Values by key. Takes `--key value`, `--key=value`, `--key a b c`, and a bare `--key` for True.

    A command that has `operands` gets the other words there, and its lists are written `--key a,b,c`.
    """
    by_name = {flag.name: flag for flag in flags}
    given: list[tuple[Flag, list[str]]] = []
    is_open = False
    for place, word in enumerate(arguments):
        if word == "--" and operands is not None:
            operands += arguments[place + 1 :]
            break
        if match := re.fullmatch(r"--?([A-Za-z][\w.-]*)(=(.*))?", word, re.DOTALL):
            given.append((_find(match[1], by_name), [match[3]] if match[2] else []))
            is_open = True
        elif is_open and (operands is None or _takes(*given[-1], word)):
            given[-1][1].append(word)
        elif operands is not None:
            operands.append(word)
            is_open = False
        else:
            raise InputError(f"'{word}' belongs to no flag. Write flags as --config yolov5s.yaml; see --help.")
    for flag in (flag for flag in flags if flag.name in _ADD_UP and list in flag.kinds):
        if len(repeats := [words for each, words in given if each is flag]) > 1:
            given.append((flag, [word for words in repeats for word in words]))
    return {flag.name: _value(flag, words) for flag, words in given}
