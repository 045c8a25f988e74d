_base_ = ["ce_cifar100.py", "../_base_/methods/crm.py"]
