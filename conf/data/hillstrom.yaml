# Hillstrom's e-mail experiment: a funnel from visit to purchase.
name: hillstrom
tasks:
  - {name: visit}
  - {name: conversion, given: visit}
drop: [spend]  # it gives conversion away
categorical: [history_segment, zip_code, channel, segment]
