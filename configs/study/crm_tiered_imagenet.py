_base_ = ["ce_tiered_imagenet.py", "../_base_/methods/crm.py"]
