"""The experiments on defences and on limited attackers."""
