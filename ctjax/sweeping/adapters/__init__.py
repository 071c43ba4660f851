"""Any model behind one signature: functions, model folders, built-ins and commands."""
