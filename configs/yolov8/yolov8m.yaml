__BASE__: [../coco.yaml, hyp.scratch.med.yaml, yolov8-base.yaml, ../auto.yaml]

per_batch_size: 16

network:
  depth_multiple: 0.67
  width_multiple: 0.75
  max_channels: 768
