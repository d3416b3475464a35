"""Move an audited model's predictions from one class to another, by turning channels off."""
