_base_ = ["ce_aircraft.py", "../_base_/methods/crm.py"]
