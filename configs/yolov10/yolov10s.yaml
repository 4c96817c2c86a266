__BASE__: [../coco.yaml, ../yolov8/hyp.scratch.low.yaml, yolov10-base.yaml, ../auto.yaml]

per_batch_size: 32

network:
  depth_multiple: 0.33
  width_multiple: 0.5
  max_channels: 1024
  replace_rows:
    8: [-1, 3, C2fCIB, [1024, true, true]]
