"""Poisoning attacks. Each poisons the attackers' records, or forges what they send."""
