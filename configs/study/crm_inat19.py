_base_ = ["ce_inat19.py", "../_base_/methods/crm.py"]
