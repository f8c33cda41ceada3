name: sum
