name: imtl
