"""COCO scores (mAP) and error analysis, on the host."""
