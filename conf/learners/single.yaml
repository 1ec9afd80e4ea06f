name: single
count: 1  # learners; more need another scheme
