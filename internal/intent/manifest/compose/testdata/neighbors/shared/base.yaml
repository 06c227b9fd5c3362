services:
  base:
    user: app
    environment: {FROM_BASE: "1"}
