"""What to tell the user about settings that are accepted but have no effect, or a risky one."""

from mindyolo.config.roles import NeedsSwitch, keys_marked
from mindyolo.config.schema import Config
from mindyolo.config.sections import YOLO_STYLE
from mindyolo.config.transforms import JOBLESS_STEPS, Perspective
from mindyolo.config.upstream_compat import EvalWhileTrain, RetiredSettings, YoloxSwitchTrain


def _changed(config: Config, key: str) -> bool:
    return bool(getattr(config, key) != Config.model_fields[key].get_default(call_default_factory=True))


def _stray_keys(config: Config) -> list[str]:
    network = config.network
    read = ("name", "options", *config.loss_family.loss_keys)
    unused = {
        "anchors": network.anchors and not network.uses("anchors"),
        "reg_max": network.reg_max != 16 and not network.uses("reg_max"),
        "scale": network.scale and not network.uses("C3k2"),
        **{key: key in network.model_fields_set for key in ("nc", "input_size")},
    }
    return [
        *(f"network.{key}" for key, is_unused in unused.items() if is_unused),
        *(f"loss.{key}" for key in sorted(config.loss.model_fields_set) if key not in read),
    ]


def retired_notices(config: Config) -> list[str]:
    """One line for each thing that upstream used and that has no job here."""
    lines = [
        f"{key} has no effect: {field.description}."
        for key, field in RetiredSettings.model_fields.items()
        if key in config.model_fields_set
    ]
    if stray := _stray_keys(config):
        lines.append(f"Not used by this network: {', '.join(stray)}.")
    if _changed(config, "iou_thres") and not config.exec_nms:
        lines.append("iou_thres has no effect without exec_nms True.")
    steps = config.data.all_steps()
    if jobless := sorted({step.func_name for step in steps if isinstance(step, JOBLESS_STEPS)}):
        lines.append(
            f"These steps have no effect: {', '.join(jobless)}. The loader formats the labels itself, "
            "with room for every box (data.max_boxes)."
        )
    if any(isinstance(step, Perspective) and any(step.border) for step in steps):
        lines.append("random_perspective's border has no effect: the warp always ends at the network's input size.")
    return lines


def training_notices(config: Config) -> list[str]:
    lines = [
        f"{key} has no effect without {needs.switch} True."
        for key, needs in keys_marked(NeedsSwitch).items()
        if _changed(config, key) and not getattr(config, needs.switch)
    ]
    if any(isinstance(entry, EvalWhileTrain) for entry in config.callback):
        if not config.run_eval:
            lines.append("The EvalWhileTrain callback has no effect without run_eval True.")
        elif overruled := [key for key in ("run_eval_interval", "keep_best_max") if _changed(config, key)]:
            lines.append(f"The EvalWhileTrain callback overrules {' and '.join(overruled)}.")
    if config.ms_loss_scaler == "none" and _changed(config, "ms_loss_scaler_value"):
        lines.append("ms_loss_scaler_value has no effect: this run does not scale its loss (ms_loss_scaler).")
    if config.freeze_bn and config.bn_momentum is not None:
        lines.append("bn_momentum has no effect with freeze_bn True.")
    if _changed(config, "teacher_gain") and not config.teacher:
        lines.append("teacher_gain has no effect without --teacher.")
    if config.overflow_still_update:
        lines.append("overflow_still_update is on: one non-finite gradient will ruin the weights and their average.")
    optimizer = config.optimizer
    if optimizer.optimizer == "nesterov" and not optimizer.nesterov:
        lines.append("As in upstream, the name 'nesterov' does not turn Nesterov on; set optimizer.nesterov True.")
    if optimizer.gp_weight_decay and not optimizer.group_param:
        lines.append("optimizer.gp_weight_decay has no effect without optimizer.group_param; use weight_decay.")
    if optimizer.warmup_bias_lr and optimizer.group_param not in YOLO_STYLE:
        lines.append(f"optimizer.warmup_bias_lr has no effect unless group_param is one of {', '.join(YOLO_STYLE)}.")
    elif optimizer.adaptive and (optimizer.warmup_bias_lr or 0) > 5 * optimizer.lr_init:
        lines.append(f"optimizer.warmup_bias_lr suits SGD; for {optimizer.optimizer}, set it to 0 or auto.")
    if not optimizer.adaptive and optimizer.beta2 != type(optimizer).model_fields["beta2"].default:
        lines.append("optimizer.beta2 has no effect on SGD; it is a setting of adamw and muon.")
    if any(isinstance(entry, YoloxSwitchTrain) for entry in config.callback):
        if "use_l1" not in config.loss_family.loss_keys:
            lines.append(f"The YoloxSwitchTrain callback has no effect on {config.loss_family.loss_name}.")
        elif (config.first_l1_epoch or 0) > config.epochs:
            lines.append("The run ends before YoloxSwitchTrain's switch_epoch_num, so the L1 term never begins.")
    stages = config.stages
    if len(stages.stage_epochs) > 1 and sum(stages.stage_epochs) != config.epochs:
        lines.append(
            f"stage_epochs {stages.stage_epochs} do not sum to {config.epochs} epochs; "
            f"the stages last {stages.lengths(config.epochs)}."
        )
    return lines
