name: uncertainty
