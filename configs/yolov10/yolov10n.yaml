__BASE__: [../coco.yaml, ../yolov8/hyp.scratch.low.yaml, yolov10-base.yaml, ../auto.yaml]

per_batch_size: 32

network:
  depth_multiple: 0.33
  width_multiple: 0.25
  max_channels: 1024
