__BASE__: [../coco.yaml, ../yolov8/hyp.scratch.med.yaml, yolov10-base.yaml, ../auto.yaml]

per_batch_size: 32

network:
  depth_multiple: 0.67
  width_multiple: 1.0
  max_channels: 512
  replace_rows:
    8: [-1, 3, C2fCIB, [1024, true]]
    13: [-1, 3, C2fCIB, [512, true]]
    19: [-1, 3, C2fCIB, [512, true]]
    22: [-1, 3, C2fCIB, [1024, true]]
