"""What calls to models cost, and whether there is money left for the next one."""
