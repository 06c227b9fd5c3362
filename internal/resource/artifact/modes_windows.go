package artifact

// On Windows, the ACL of the state directory restricts access, and mode bits do not apply to other users.
const groupOtherWriteBits = 0
