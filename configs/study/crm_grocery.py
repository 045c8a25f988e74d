_base_ = ["ce_grocery.py", "../_base_/methods/crm.py"]
