name: alternating
sampling: uniform  # or proportional (to a task's rows), temperature, round_robin
temperature: 2.0  # for sampling=temperature: 1 is proportional, and higher is more even
